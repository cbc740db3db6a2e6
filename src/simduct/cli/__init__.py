"""The subcommands, which parse, call and print. `simduct_command` lists them."""
