"""Serves one project to another agent over MCP: it may run and read, and release nothing."""
