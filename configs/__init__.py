"""The built-in machines, installed as the package `archsim_configs`."""
