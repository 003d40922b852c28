"""The commands: each joins data, a task, the engine and the screen."""
