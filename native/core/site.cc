#include "native/core/site.h"

#include <map>

#include "native/core/digest.h"
#include "native/core/error.h"

namespace collective {

uint64_t DigestOf(const Site& site) {
  if (site.empty()) return 0;
  Digest digest;
  for (int32_t number : site) digest.Add(number);
  return digest.value();
}

bool HaveDifferentSites(const std::vector<Header>& headers) {
  uint64_t first = 0;
  for (const Header& header : headers) {
    if (!first) first = header.site;
    if (header.site && header.site != first) return true;
  }
  return false;
}

std::optional<std::pair<int, int>> FindConflict(const std::vector<Site>& sites) {
  std::map<Site, int> first_rank_in;  // By the path that leads into a graph.
  for (int rank = 0; rank < static_cast<int>(sites.size()); ++rank) {
    const Site& site = sites[rank];
    for (size_t place = 1; place < site.size(); place += 2) {
      const Site graph(site.begin(), site.begin() + place);
      const int other = first_rank_in.emplace(graph, rank).first->second;
      if (sites[other][place] != site[place]) return std::pair(other, rank);
    }
  }
  return std::nullopt;
}

std::string DescribeSite(const Site& site) {
  std::string text = "collective";
  for (size_t place = 1; place < site.size(); place += 2)
    text += Concat(place == 1 ? " " : ".", site[place] + 1);
  return text;
}

}  // namespace collective
