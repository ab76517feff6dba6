"""`make stress`: bounded runs on loopback that fail if memory, descriptors or service do not hold."""
