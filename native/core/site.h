#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "native/core/call.h"

// Call sites, which tell two calls of one shape apart. If a graph ever ran its calls out of order,
// the ranks would find themselves at different sites.
namespace collective {

// A path from the outermost traced function down to the call. Each step is two numbers: what the
// graph is (a function, a branch or a loop's body), and the place in it.
using Site = std::vector<int32_t>;

// Hashes a site for a call's header. An empty site gives 0, which matches any other.
uint64_t DigestOf(const Site& site);

// Whether the headers' digests differ. If so, FindConflict decides whether that is an error.
bool HaveDifferentSites(const std::vector<Header>& headers);

// Finds two ranks that are at different places in the same graph. Ranks in different graphs are not
// compared: workers may trace differently, or take different branches.
std::optional<std::pair<int, int>> FindConflict(const std::vector<Site>& sites);

// "collective 3", or "collective 3.1" for the first one inside the third.
std::string DescribeSite(const Site& site);

}  // namespace collective
