"""Any agent that learns as it plays, on any environment. Nothing here knows an algorithm."""
