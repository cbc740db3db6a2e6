"""What a command's TARGET is, and how it is found."""
