#include "kernels/random_rows.h"
