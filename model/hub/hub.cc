#include "model/hub/hub.h"

#include <algorithm>
#include <optional>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "common/status_macros.h"
#include "model/families/settings.h"
#include "model/formats/gguf_kind.h"
#include "model/formats/safetensors.h"
#include "model/formats/vision_file.h"
#include "model/hub/cache.h"
#include "model/hub/client.h"
#include "model/hub/download.h"
#include "model/hub/remote_snapshot.h"

namespace shoal {
namespace {

// Each costs requests, and a mistyped name should be refused quickly.
constexpr size_t kMaxCandidatesRead = 8;

struct HubName {
  std::string repo;
  std::string quant;
};

bool IsRepoName(const std::string& repo) {
  const auto allowed = [](char c) {
    return absl::ascii_isalnum(c) || absl::StrContains("/-_.", c);
  };
  return std::count(repo.begin(), repo.end(), '/') == 1 && IsInnerPath(repo) &&
         !absl::StrContains(repo, "--") && std::all_of(repo.begin(), repo.end(), allowed);
}

absl::StatusOr<HubName> ParseName(const std::string& name) {
  const std::pair<std::string, std::string> parts = absl::StrSplit(name, absl::MaxSplits(':', 1));
  if (!IsRepoName(parts.first) || absl::EndsWith(name, ":")) {
    return absl::InvalidArgumentError("a hub model is named hf:owner/repo or hf:owner/repo:quant");
  }
  return HubName{parts.first, parts.second};
}

class Fetch {
 public:
  Fetch(const HubName& name, const HubOptions& options, const ProgressCallback& progress,
        const NoticeCallback& notice)
      : quant_(name.quant),
        hub_(std::make_shared<HubClient>(name.repo, options, progress, notice)),
        cache_(options.cache, name.repo) {}

  absl::StatusOr<std::string> Whole() {
    SHOAL_ASSIGN_OR_RETURN(const Source source, Resolve());
    if (source.listing) return Download(*source.listing);
    SHOAL_RETURN_IF_ERROR(AddLacking(source.cached));
    return source.cached.path;
  }

  absl::StatusOr<HubModel> InPlace(bool with_text) {
    SHOAL_ASSIGN_OR_RETURN(const Source source, Resolve());
    if (!source.listing) {
      const auto& [commit, path, lacking] = source.cached;
      return HubModel{path, path == cache_.SnapshotPath(commit),
                      std::make_unique<LocalFileSystem>(), VisionFilesBeside(path)};
    }
    const Listing& listing = *source.listing;
    const std::string snapshot = cache_.SnapshotPath(listing.commit);
    auto files = std::make_unique<RemoteSnapshot>(hub_, cache_, listing);
    const auto provide = [&](const std::string& file, FileRole role) {
      return with_text && role < FileRole::kVision ? DownloadFile(listing, file) : absl::OkStatus();
    };
    SHOAL_ASSIGN_OR_RETURN(const std::string path,
                           ProvideModel(listing, quant_, snapshot, provide, *files));
    std::vector<std::string> vision_files =
        VisionFilesIn(listing, path == snapshot ? "" : path.substr(snapshot.size() + 1));
    for (std::string& file : vision_files) file = absl::StrCat(snapshot, "/", file);
    return HubModel{path, path == snapshot, std::move(files), std::move(vision_files)};
  }

 private:
  struct Cached {
    std::string commit;
    std::string path;
    std::vector<std::string> lacking;  // Templates, and what it needs to see. It runs without them.
  };

  // The hub's listing, or else a cached model.
  struct Source {
    std::optional<Listing> listing;
    Cached cached;
  };

  bool IsWanted(FileRole role) const {
    return role != FileRole::kVision || hub_->options().with_vision;
  }

  absl::StatusOr<Source> Resolve() {
    if (std::optional<Cached> cached = FindCached(/*guess=*/false))
      return Source{.cached = *cached};
    const std::optional<Cached> fallback = FindCached(/*guess=*/true);
    if (hub_->options().offline) {
      if (fallback) return Source{.cached = *fallback};
      return absl::UnavailableError("the model is not cached whole, and HF_HUB_OFFLINE is set");
    }
    hub_->set_optional(fallback.has_value());
    absl::StatusOr<Listing> listing = ListLatest();
    hub_->set_optional(false);
    if (listing.ok()) return Source{.listing = *std::move(listing)};
    if (!fallback || absl::IsCancelled(listing.status())) return listing.status();
    hub_->Notify(absl::StrCat(listing.status().message(), "; using the cached ", fallback->path));
    return Source{.cached = *fallback};
  }

  // Without a recorded listing, a snapshot may lack an optional file or the default quantization.
  // With `guess`, it is taken to be all there is, and older commits count too.
  std::optional<Cached> FindCached(bool guess) const {
    for (const std::string& commit : cache_.Commits()) {
      std::optional<Listing> listing = cache_.RecordedListing(commit);
      if (!listing && (guess || !quant_.empty())) listing = cache_.SnapshotListing(commit);
      if (listing) {
        std::vector<std::string> lacking;
        const auto check = [&](const std::string& file, FileRole role) {
          if (cache_.Holds(*listing, file) || !IsWanted(role)) return absl::OkStatus();
          if (role != FileRole::kNamedTemplate && role != FileRole::kVision)
            return absl::NotFoundError(file);
          lacking.push_back(file);
          return absl::OkStatus();
        };
        const absl::StatusOr<std::string> path =
            ProvideModel(*listing, quant_, cache_.SnapshotPath(commit), check);
        if (path.ok()) return Cached{commit, *path, lacking};
      }
      if (!guess) break;
    }
    return std::nullopt;
  }

  absl::StatusOr<Listing> ListLatest() {
    SHOAL_ASSIGN_OR_RETURN(const std::string commit, hub_->LatestCommit());
    SHOAL_ASSIGN_OR_RETURN(Listing listing, hub_->List(commit));
    SHOAL_RETURN_IF_ERROR(DropOtherGgufFiles(listing));
    return listing;
  }

  // Where names leave the choice open, headers show which files are models at all.
  absl::Status DropOtherGgufFiles(Listing& listing) {
    const std::vector<std::string> candidates = GgufCandidates(listing, quant_);
    if (candidates.size() > kMaxCandidatesRead) return absl::OkStatus();
    const RemoteSnapshot files(hub_, cache_, listing);
    for (const std::string& path : candidates) {
      const absl::StatusOr<bool> is_model =
          HoldsGgufModel(absl::StrCat(cache_.SnapshotPath(listing.commit), "/", path), files);
      if (absl::IsCancelled(is_model.status()) || absl::IsUnavailable(is_model.status())) {
        return WithContext(is_model.status(), path);
      }
      if (!is_model.value_or(true)) listing.files.erase(path);
    }
    return absl::OkStatus();
  }

  // From the cached commit: a later one could bring other weights.
  absl::Status AddLacking(const Cached& cached) {
    if (cached.lacking.empty()) return absl::OkStatus();
    hub_->set_optional(true);
    absl::Status status = [&]() -> absl::Status {
      SHOAL_ASSIGN_OR_RETURN(const Listing listing, hub_->List(cached.commit));
      for (const std::string& path : cached.lacking) {
        if (!listing.files.contains(path)) return absl::NotFoundError("the hub does not list it");
        SHOAL_RETURN_IF_ERROR(DownloadFile(listing, path));
      }
      return absl::OkStatus();
    }();
    if (status.ok() || absl::IsCancelled(status)) return status;
    hub_->Notify(absl::StrCat("starting without ", absl::StrJoin(cached.lacking, ", "),
                              ", which the cache lacks: ", status.message()));
    return absl::OkStatus();
  }

  absl::Status DownloadFile(const Listing& listing, const std::string& path) {
    if (cache_.Holds(listing, path)) return absl::OkStatus();
    if (listing.files.at(path).hash.empty()) {
      return absl::PermissionDeniedError(
          absl::StrCat(path, ": the hub hides its checksum; ", kAccessAdvice));
    }
    SHOAL_RETURN_IF_ERROR(WithContext(DownloadBlob(*hub_, listing, path, cache_), path));
    return cache_.Link(listing, path);
  }

  absl::StatusOr<std::string> Download(const Listing& listing) {
    const std::string snapshot = cache_.SnapshotPath(listing.commit);
    const auto provide = [&](const std::string& file, FileRole role) -> absl::Status {
      if (!IsWanted(role)) return absl::OkStatus();
      SHOAL_RETURN_IF_ERROR(DownloadFile(listing, file));
      if (file != kConfigFile) return absl::OkStatus();
      SHOAL_ASSIGN_OR_RETURN(const Metadata config, ReadHuggingFaceConfig(snapshot));
      if (!hub_->options().check_settings) return absl::OkStatus();
      return WithContext(ReadHuggingFaceSettings(config).status(), kConfigFile);
    };
    SHOAL_ASSIGN_OR_RETURN(std::string path, ProvideModel(listing, quant_, snapshot, provide));
    // The record only spares the next start a request, and a shared cache may be read-only.
    cache_.Record(listing).IgnoreError();
    return path;
  }

  const std::string quant_;
  const std::shared_ptr<HubClient> hub_;
  const RepoCache cache_;
};

}  // namespace

absl::StatusOr<std::string> FetchFromHub(const std::string& name, const HubOptions& options,
                                         const ProgressCallback& progress,
                                         const NoticeCallback& notice) {
  SHOAL_ASSIGN_OR_RETURN(const HubName parsed, ParseName(name));
  return Fetch(parsed, options, progress, notice).Whole();
}

absl::StatusOr<HubModel> OpenOnHub(const std::string& name, bool with_text,
                                   const HubOptions& options, const ProgressCallback& progress,
                                   const NoticeCallback& notice) {
  SHOAL_ASSIGN_OR_RETURN(const HubName parsed, ParseName(name));
  return Fetch(parsed, options, progress, notice).InPlace(with_text);
}

}  // namespace shoal
