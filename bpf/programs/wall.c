// The time off a processor, and samples of the time on one. The samples' tag is 0.
#include "programs/offcpu.c"
#include "programs/sample.c"
