"""What people look at: the player, videos and reports."""
