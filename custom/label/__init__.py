"""The MONAI Label app. `launch` starts it; all else runs in the server, whose environment has MONAI Label."""
