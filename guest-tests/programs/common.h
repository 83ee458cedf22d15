/* What the guest's test programs share. */
#pragma once

#include <stdio.h>
#include <stdlib.h>

static inline void require(int holds, const char *what)
{
    if (!holds) {
        perror(what);
        exit(1);
    }
}

#define REQUIRE(condition) require(!!(condition), #condition)
