// All that a generated GPU kernel includes. NVRTC has no standard headers.
#pragma once

#define KEYROW_SIMT

#include "keyrow/fuse/simt/faults.h"
#include "keyrow/fuse/simt/teams.h"
