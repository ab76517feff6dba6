"""Each plugin's versions, and the processes that serve them."""
