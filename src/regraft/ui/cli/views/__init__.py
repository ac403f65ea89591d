"""What the commands show and ask, once the engine has done its part."""
