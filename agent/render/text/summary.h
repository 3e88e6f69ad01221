// The lines that say what a profile is of and where its counts went. Reports and pictures begin
// with them.
#pragma once

#include <string>

#include "agent/profile/model/profile.h"
#include "agent/profile/view/view.h"

namespace pmuagent {

// `3.00 s of the host, sampled at 99 Hz`
std::string Headline(const Profile& profile);

std::string CapabilitiesInUse(const Profile& profile);
// With a view, only for the events that its table shows and those that did not count.
std::string BooksLines(const Profile& profile, const View* view = nullptr);

// For a terminal: only what would make the report mislead, in plain words.
std::string AccountingThatMatters(const Profile& profile);

// `The target: 1.99 s of cpu-clock, 1072 page-faults`. The counters' totals are those of whole
// CPUs.
std::string TargetLine(const Profile& profile, const View& view);

// When and where it was taken, with every PMU of each host, the groups and the books.
std::string FormatHeader(const Profile& profile);

// A line for each generic event: what it means on the CPU that counted it.
std::string WhatEventsCount(const Profile& profile);

}  // namespace pmuagent
