#include "server/status/status_page.h"

#include <algorithm>
#include <utility>

#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "core/base/text.h"
#include "core/report/budgets.h"
#include "host/engine/job_stage.h"
#include "server/status/status_script.h"
#include "server/status/status_style.h"

namespace nforge::server {
namespace {

namespace v1 = neutron::v1;

// Of each kind: unfinished jobs, finished ones, refused requests and hits.
constexpr size_t kMaxJobs = 50;

// Markup that is safe to send. Text becomes that only by being escaped.
struct Html {
  std::string markup;
};

Html Text(std::string_view text) {
  return {absl::StrReplaceAll(text, {{"&", "&amp;"}, {"<", "&lt;"}, {">", "&gt;"}})};
}

// Its direction marks end with it.
Html UsersText(std::string_view text) {
  return {absl::StrCat("<bdi>", Text(text).markup, "</bdi>")};
}

Html Number(int64_t number) { return {absl::StrCat(number)}; }

Html Verdict(bool is_good, std::string_view text) {
  return {absl::StrCat("<b class=", is_good ? "good>" : "bad>", Text(text).markup, "</b>")};
}

Html Meter(int64_t used, int64_t limit) {
  return {absl::StrCat("<meter value=", used, " max=", limit, "></meter>")};
}

struct Row {
  std::vector<Html> cells;
  // It gets a line of its own, so that it squeezes no column.
  std::string error;
};

std::string Section(std::string_view title, const std::vector<std::string_view>& heads,
                    const std::vector<Row>& rows) {
  // It can be scrolled from the keyboard.
  std::string markup = absl::StrCat("<section tabindex=0><h2>", title, "</h2><table><tr><th>",
                                    absl::StrJoin(heads, "<th>"));
  for (const Row& row : rows) {
    markup += "\n<tr>";
    for (const Html& cell : row.cells) absl::StrAppend(&markup, "<td>", cell.markup);
    if (!row.error.empty())
      absl::StrAppend(&markup, "<tr class=error><td colspan=", heads.size(), ">",
                      UsersText(row.error).markup);
  }
  return markup + "</table></section>\n";
}

std::vector<Row> UsageRows(const std::vector<DaemonState::Usage>& usages, bool all_in_bytes) {
  std::vector<Row> rows;
  for (const auto& [name, used, limit] : usages) {
    const bool in_bytes = all_in_bytes || name == "bytes";
    rows.push_back({{Text(name), in_bytes ? Text(FormatBytes(used)) : Number(used),
                     in_bytes ? Text(FormatBytes(limit)) : Number(limit), Meter(used, limit)}});
  }
  return rows;
}

struct ListedJob {
  std::string tenant;
  v1::Job job;
  bool is_hit = false;
};

// The newest first. Of the unfinished ones it keeps the oldest, since those are the ones to look
// at.
std::vector<ListedJob> RecentJobs(const Scheduler& scheduler, const Caller& caller) {
  std::vector<ListedJob> unfinished, finished, refused, hits;
  for (const std::string& tenant :
       caller.is_administrator ? scheduler.Tenants() : std::vector{caller.tenant}) {
    for (v1::Job& job : scheduler.List(tenant))
      (job.code().empty() ? unfinished : finished).push_back({tenant, std::move(job)});
    for (v1::Job& job : scheduler.Refusals(tenant)) refused.push_back({tenant, std::move(job)});
    for (v1::Job& job : scheduler.Hits(tenant)) hits.push_back({tenant, std::move(job), true});
  }
  const auto start = [](const ListedJob& listed) { return listed.job.start_unix_ms(); };
  std::ranges::stable_sort(unfinished, std::less(), start);
  for (std::vector<ListedJob>* list : {&finished, &refused, &hits})
    std::ranges::stable_sort(*list, std::greater(), start);
  std::vector<ListedJob> recent;
  for (const std::vector<ListedJob>* list : {&unfinished, &hits, &finished, &refused})
    std::copy_n(list->begin(), std::min(list->size(), kMaxJobs), std::back_inserter(recent));
  std::ranges::stable_sort(recent, std::greater(), start);
  return recent;
}

std::string_view InWords(const v1::Job& failed) {
  if (failed.code() == "FAILED_PRECONDITION")
    return core::TellsOfMissedBudget(failed.error()) ? "missed a budget" : "requirement not met";
  constexpr std::pair<std::string_view, std::string_view> kWords[] = {
      {"INVALID_ARGUMENT", "bad model or option"},
      {"ABORTED", "converter failed"},
      {"RESOURCE_EXHAUSTED", "over a limit"},
      {"DEADLINE_EXCEEDED", "timed out"},
      {"CANCELLED", "cancelled"},
      {"UNAVAILABLE", "unavailable"},
      {"UNAUTHENTICATED", "not let in"},
      {"PERMISSION_DENIED", "not let in"},
      {"NOT_FOUND", "not found"}};
  const auto* found =
      std::ranges::find(kWords, failed.code(), [](const auto& row) { return row.first; });
  return found == std::end(kWords) ? "internal error" : found->second;
}

Html StateOf(const ListedJob& listed) {
  const v1::Job& job = listed.job;
  if (job.code().empty())
    return Text(job.progress().empty() ? host::Name(job.stage()) : job.progress());
  if (listed.is_hit)
    return Verdict(true,
                   job.sharers() > 1 ? absl::StrCat(job.sharers(), " cache hits") : "cache hit");
  return job.code() == "OK" ? Verdict(true, "compiled") : Verdict(false, InWords(job));
}

// Files of one name differ in their digest.
Html ModelOf(const v1::Job& job) {
  constexpr size_t kShownDigits = 8;
  return {absl::StrCat(UsersText(job.name()).markup, " <small>",
                       Text(job.model_digest().substr(0, kShownDigits)).markup, "</small>")};
}

std::vector<Row> JobRows(const Scheduler& scheduler, const Caller& caller) {
  std::vector<Row> rows;
  for (const ListedJob& listed : RecentJobs(scheduler, caller)) {
    const v1::Job& job = listed.job;
    rows.push_back({{ModelOf(job), StateOf(listed), UsersText(listed.tenant),
                     UsersText(job.target()), Text(FormatUtc(job.start_unix_ms())),
                     Text(absl::StrFormat("%.2f", job.seconds())), Text(job.id())},
                    job.error()});
  }
  return rows;
}

std::string Page(const Caller& caller, const Services& services, const DaemonState& state) {
  const v1::GetCapabilitiesResponse capabilities = services.engine.Capabilities();
  std::string facts = absl::StrCat("Version ", capabilities.version());
  for (const v1::ConverterInfo& converter : capabilities.converters())
    absl::StrAppend(&facts, " · converter ", converter.version());
  const auto minutes = static_cast<int64_t>(state.seconds_up / 60);
  absl::StrAppend(&facts, " · up for ", minutes / 60, " h ", minutes % 60, " min · ", state.hits,
                  " of ", Counted(state.hits + state.misses, "request"), " found in the cache");

  std::vector<Row> pools;
  pools.reserve(state.pools.size());
  for (const auto& [name, load, threads] : state.pools)
    pools.push_back({{Text(name), Text(absl::StrCat(load.running, " of ", threads)),
                      Number(load.waiting), Meter(load.running, threads)}});
  std::vector<Row> tiers = UsageRows(state.cache_tiers, /*all_in_bytes=*/true);
  if (const std::optional<bool> is_up = state.is_shared_cache_up)
    tiers.push_back({{Text("shared"), Verdict(*is_up, *is_up ? "up" : "down")}});

  return absl::StrCat(
      "<!doctype html><html lang=en><meta charset=utf-8><script src=status.js defer></script>"
      "<noscript><meta http-equiv=refresh content=5></noscript>"
      "<meta name=viewport content='width=device-width'><link rel=icon href=data:,>"
      "<title>nforged</title><style>",
      kStatusStyle, "</style><body><header><p id=stale class=bad hidden></p><h1>nforged is ",
      Verdict(!state.is_stopping, state.is_stopping ? "stopping" : "serving").markup, "</h1><p>",
      Text(facts).markup, "</p></header><main>",
      Section("Workers", {"Pool", "Busy", "Waiting", ""}, pools),
      Section("Queue", {"In flight", "Now", "Limit", ""},
              UsageRows(state.in_flight, /*all_in_bytes=*/false)),
      Section("Cache", {"Tier", "Size", "Limit", ""}, tiers),
      Section("Recent jobs",
              {"Model", "State", "Tenant", "Target", "Started (UTC)", "Seconds", "Job"},
              JobRows(services.scheduler, caller)),
      "</main></html>\n");
}

// A browser asks for a name and a password. The password is the token.
std::string AsBearer(std::string_view authorization) {
  constexpr std::string_view kScheme = "basic ";
  std::string pair;
  if (!absl::StartsWithIgnoreCase(authorization, kScheme) ||
      !absl::Base64Unescape(authorization.substr(kScheme.size()), &pair))
    return std::string(authorization);
  return "Bearer " + pair.substr(pair.find(':') + 1);
}

}  // namespace

HttpResponse AnswerStatusRequest(const HttpRequest& request, const Authenticator& authenticator,
                                 const Services& services, const DaemonState& state) {
  const absl::StatusOr<Caller> caller = authenticator.Identify(
      {AsBearer(request.authorization), "", request.certificate_name}, host::kDefaultTenant);
  if (!caller.ok()) {
    services.observer.OnRefusal("credentials");
    return {401, absl::StrCat(caller.status().message(), ". Give the token as the password.\n")};
  }
  if (request.path == "/status.js") return {200, std::string(kStatusScript), "text/javascript"};
  if (request.path != "/" && request.path != "/status") return {404, "The status page is at /.\n"};
  return {200, Page(*caller, services, state)};
}

}  // namespace nforge::server
