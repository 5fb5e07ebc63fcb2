"""What every job needs of the machine: files, memory, threads, child processes and devices."""
