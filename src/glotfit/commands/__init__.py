"""One file for each command. It joins the parts and returns a result; `cli` prints it."""
