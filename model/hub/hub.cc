#include "model/hub/hub.h"

#include <algorithm>
#include <optional>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "common/status_macros.h"
#include "model/hub/cache.h"
#include "model/hub/download.h"
#include "model/hub/http.h"
#include "model/hub/listing_json.h"

namespace shoal {
namespace {

constexpr size_t kMaxReplyBytes = 1 << 26;
constexpr int kMaxPages = 1000;

bool IsRepoName(const std::string& repo) {
  const auto allowed = [](char c) {
    return absl::ascii_isalnum(c) || absl::StrContains("/-_.", c);
  };
  return std::count(repo.begin(), repo.end(), '/') == 1 && IsInnerPath(repo) &&
         !absl::StrContains(repo, "--") && std::all_of(repo.begin(), repo.end(), allowed);
}

class Fetch {
 public:
  Fetch(const std::string& repo, const std::string& quant, const HubOptions& options,
        const ProgressCallback& progress)
      : repo_(repo),
        quant_(quant),
        options_(options),
        progress_(progress),
        cache_(options.cache, repo) {}

  absl::StatusOr<std::string> Run() const {
    if (std::optional<std::string> path = FindCached(/*guess=*/false)) return *path;
    const absl::StatusOr<Listing> listing =
        options_.offline
            ? absl::UnavailableError("the model is not cached whole, and HF_HUB_OFFLINE is set")
            : List();
    if (listing.ok()) return Download(*listing);
    if (!absl::IsCancelled(listing.status())) {
      if (std::optional<std::string> path = FindCached(/*guess=*/true)) return *path;
    }
    return listing.status();
  }

 private:
  // Without a recorded listing, a snapshot may lack an optional file or the default quantization.
  // With `guess`, it is taken to be all there is, and older commits count too.
  std::optional<std::string> FindCached(bool guess) const {
    for (const std::string& commit : cache_.Commits()) {
      std::optional<Listing> listing = cache_.RecordedListing(commit);
      if (!listing && (guess || !quant_.empty())) listing = cache_.SnapshotListing(commit);
      if (listing) {
        const absl::StatusOr<std::string> path = ProvideModel(
            *listing, quant_, cache_.SnapshotPath(commit), [&](const std::string& file) {
              return cache_.Holds(*listing, file) ? absl::OkStatus() : absl::NotFoundError(file);
            });
        if (path.ok()) return *path;
      }
      if (!guess) break;
    }
    return std::nullopt;
  }

  // Returns the next page's URL.
  absl::StatusOr<std::string> GetPage(const std::string& url, std::string& body) const {
    const ByteProgress waiting = [&](uint64_t) { return !progress_ || progress_(repo_, 0, 0); };
    const GetRequest request{
        .url = url,
        .token = options_.token,
        .stall_timeout = options_.stall_timeout,
        .receive =
            [&](absl::string_view bytes) {
              body.append(bytes.data(), bytes.size());
              return body.size() <= kMaxReplyBytes
                         ? absl::OkStatus()
                         : absl::InvalidArgumentError("the reply is absurdly long");
            },
        .keep_going = [&] { return waiting(0); }};
    std::string next;
    const absl::Status status = Retry(options_, 0, waiting, [&]() -> absl::Status {
      body.clear();
      SHOAL_ASSIGN_OR_RETURN(next, HttpGet(request));
      return absl::OkStatus();
    });
    if (!status.ok()) return WithContext(status, options_.endpoint);
    return next;
  }

  absl::StatusOr<Listing> List() const {
    const std::string api = absl::StrCat(options_.endpoint, "/api/models/", repo_);
    std::string body;
    SHOAL_RETURN_IF_ERROR(GetPage(api + "/revision/main", body).status());
    Listing listing;
    SHOAL_ASSIGN_OR_RETURN(listing.commit, ParseCommit(body));
    const std::string tree = absl::StrCat(api, "/tree/", listing.commit);
    std::string query = "?recursive=true";
    for (int page = 0; page < kMaxPages; ++page) {
      SHOAL_ASSIGN_OR_RETURN(const std::string next, GetPage(tree + query, body));
      SHOAL_RETURN_IF_ERROR(ParseTreePage(body, listing));
      // Only the cursor is taken: a mirror's link may name another host, which must get no token.
      const size_t cursor = next.find('?');
      if (cursor == next.npos) return listing;
      query = next.substr(cursor);
    }
    return absl::InvalidArgumentError("the repository has too many files");
  }

  absl::Status DownloadFile(const Listing& listing, const std::string& path) const {
    if (cache_.Holds(listing, path)) return absl::OkStatus();
    const HubFile& file = listing.files.at(path);
    if (file.hash.empty())
      return absl::PermissionDeniedError(
          absl::StrCat("the hub hides its checksum; ", kAccessAdvice));
    const std::string url = absl::StrCat(options_.endpoint, "/", repo_, "/resolve/", listing.commit,
                                         "/", EscapeUrlPath(path));
    SHOAL_RETURN_IF_ERROR(DownloadBlob(url, file, cache_, options_, [&](uint64_t done) {
      return !progress_ || progress_(path, done, file.size);
    }));
    return cache_.Link(listing, path);
  }

  absl::StatusOr<std::string> Download(const Listing& listing) const {
    SHOAL_ASSIGN_OR_RETURN(std::string path,
                           ProvideModel(listing, quant_, cache_.SnapshotPath(listing.commit),
                                        [&](const std::string& file) {
                                          return WithContext(DownloadFile(listing, file), file);
                                        }));
    // The record only spares the next start a request, and a shared cache may be read-only.
    cache_.Record(listing).IgnoreError();
    return path;
  }

  const std::string& repo_;
  const std::string& quant_;
  const HubOptions& options_;
  const ProgressCallback& progress_;
  RepoCache cache_;
};

}  // namespace

absl::StatusOr<std::string> FetchFromHub(const std::string& name, const HubOptions& options,
                                         const ProgressCallback& progress) {
  const std::pair<std::string, std::string> parts = absl::StrSplit(name, absl::MaxSplits(':', 1));
  if (!IsRepoName(parts.first) || absl::EndsWith(name, ":")) {
    return absl::InvalidArgumentError("a hub model is named hf:owner/repo or hf:owner/repo:quant");
  }
  return Fetch(parts.first, parts.second, options, progress).Run();
}

}  // namespace shoal
