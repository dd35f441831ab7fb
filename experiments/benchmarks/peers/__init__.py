"""Scripts that another Python runs, with the packages of a library to compare with."""
