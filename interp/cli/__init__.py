"""The shell: arguments in, tables out."""
