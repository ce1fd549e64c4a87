"""`cuecard --mode rpc`: omp's protocol, one JSON frame a line on stdin and stdout."""
