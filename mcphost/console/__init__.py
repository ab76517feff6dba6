"""The pages under /console. Each folder with a `pages.py` that defines `SECTION` adds one part of them."""
