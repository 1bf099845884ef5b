"""Gives tasks their times, addresses and semaphores, and writes them out as programs."""
