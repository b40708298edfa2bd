"""Running a graph one operation at a time, beside a more precise shadow."""
