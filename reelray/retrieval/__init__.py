"""Search: an index of every extracted video, and the searcher that ranks them."""
