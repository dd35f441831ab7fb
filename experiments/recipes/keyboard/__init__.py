"""The option keyboard's studies, as tasks for the shared loop."""
