from bindweed_cli.commands.main import main

main(prog_name="bindweed")
