"""Settings: their declarations as flags and YAML files, and what every command does around them."""
