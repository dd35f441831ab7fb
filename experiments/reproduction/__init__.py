"""The published figures that qdeck claims to match, and our runs of them."""
