"""The rules and their runner. Each rule is a module, named after its id, that defines `CHECKS`."""
