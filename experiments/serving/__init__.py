"""openpi's websocket protocol, for any function from an observation to actions."""
