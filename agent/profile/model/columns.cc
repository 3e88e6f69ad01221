#include "agent/profile/model/columns.h"

namespace pmuagent {

std::vector<const Event*> ColumnsOf(const Profile& profile) {
  std::vector<const Event*> columns;
  for (const Event& event : profile.events) {
    if (event.IsColumn()) columns.push_back(&event);
  }
  std::stable_sort(columns.begin(), columns.end(),
                   [](const Event* a, const Event* b) { return a->group < b->group; });
  return columns;
}

size_t Columns::PlaceOf(EvselId id) const {
  return std::partition_point(weights_.begin(), weights_.end(),
                              [&](const auto& entry) { return entry.first < id; }) -
         weights_.begin();
}

void Columns::Add(EvselId id, const Weight& weight) {
  const size_t place = PlaceOf(id);
  if (place == weights_.size() || weights_[place].first != id)
    weights_.insert(weights_.begin() + place, {id, {}});
  weights_[place].second += weight;
}

Weight Columns::operator[](EvselId id) const {
  const size_t place = PlaceOf(id);
  return place < weights_.size() && weights_[place].first == id ? weights_[place].second : Weight{};
}

uint64_t Columns::ValueOf(const std::vector<EvselId>& ids) const {
  uint64_t sum = 0;
  for (const EvselId id : ids) sum += (*this)[id].value;
  return sum;
}

}  // namespace pmuagent
