"""Roles, the walk over steps, and what a run says and stores. Needs the standard library and Jinja2."""
