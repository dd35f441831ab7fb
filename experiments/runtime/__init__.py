"""What every training program shares. Internal: the commands and files are the contract."""
