"""The built-in roles, one a file. Files that start with an underscore are their helpers."""
