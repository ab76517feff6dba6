from mcphost.cli import main

main(prog_name="mcphost")
