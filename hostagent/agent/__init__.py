"""What runs on the host: the engine and its view of the machine. Needs the standard library and Jinja2 alone."""
