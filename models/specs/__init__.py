"""Facts, options and reports as pydantic types. The only part of the library that the gateway imports."""
