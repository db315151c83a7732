"""Read and write XCSP3. `readers` and `writers` hold a function for each constraint."""
