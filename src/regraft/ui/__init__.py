"""What people and programs talk to: the command line, the chat, reports, Python and MCP."""
