"""The storage-to-GPU benchmark."""
