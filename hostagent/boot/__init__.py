"""What a startup script or `bootstrap` runs on a host. Scripts in the field name start.py."""
