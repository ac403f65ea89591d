"""Generations: a driver, views, commands and settings, replaced as one."""
