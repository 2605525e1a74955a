// Include this last: libtorch defines CHECK too.
#pragma once

#undef CHECK
#include <doctest/doctest.h>
