"""How scans lie in folders. A layout takes a `Folder` and gives its subjects, or none if the folder is not its own."""
