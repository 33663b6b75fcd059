// The gather fusion compiler: build a Graph, then run it as a Program. docs/fusion.md is the
// manual.
#pragma once

#include "keyrow/fuse/builder.h"
#include "keyrow/fuse/graph.h"
#include "keyrow/fuse/program.h"
