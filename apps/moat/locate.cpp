#include "locate.h"

#include "cluster/messages.h"
#include "engine/deployment.h"
#include "hub/names.h"
#include "hub/snapshot.h"
#include "text/utf8.h"

namespace moat {
namespace {

namespace fs = std::filesystem;

struct Source {
  fs::path folder;
  std::optional<hub::Snapshot> snapshot;

  std::string commit() const { return snapshot ? snapshot->commit() : ""; }
};

std::optional<fs::path> find_folder(const fs::path& given) {
  std::error_code absent;
  if (given.empty() || fs::exists(given, absent)) return given;
  if (given.has_parent_path()) return std::nullopt;
  // Where the build links them, and where they are installed.
  const fs::path programs = fs::read_symlink("/proc/self/exe", absent).parent_path();
  for (const fs::path& models : {programs / "models", programs.parent_path() / "share/moat/models"}) {
    if (fs::is_directory(models / given, absent)) return models / given;
  }
  return std::nullopt;
}

Source find_source(const fs::path& given, const std::string& revision, const fs::path& cache) {
  if (const std::optional<fs::path> folder = find_folder(given)) return {*folder};
  require(hub::is_model_name(given.string()),
          "there is no model folder at {}; give a folder that holds config.json, k3-nano, or a name on the Hugging "
          "Face hub, as in OWNER/NAME",
          to_valid_utf8(given.string()));
  try {
    const hub::Snapshot snapshot(hub::read_settings(cache), given, revision);
    return {snapshot.folder(), snapshot};
  } catch (const InputError& error) {
    throw InputError("there is no model folder at {}, so it was taken for a name on the hub: {}", given.string(),
                     error.what());
  }
}

struct Sources {
  Source model;
  Source draft;

  Sources(const EngineOptions& engine, const HubOptions& hub)
      : model(find_source(engine.model_path, hub.revision, hub.cache)),
        draft(find_source(engine.speculation.draft_path, hub.draft_revision, hub.cache)) {
    require(model.snapshot || hub.revision.empty(), "--revision applies only to a model from the hub, not to a folder");
    require(draft.snapshot || draft.folder.empty() || hub.draft_revision.empty(),
            "a draft's revision applies only to a draft from the hub, not to a folder");
    for (const Source* source : {&model, &draft}) {
      if (source->snapshot) source->snapshot->fetch_small_files();
    }
  }

  EngineOptions put_into(EngineOptions engine) const {
    engine.model_path = model.folder;
    engine.speculation.draft_path = draft.folder;
    return engine;
  }
};

}  // namespace

EngineOptions locate_configs(const CommandLine& line) { return Sources(line.engine, line.hub).put_into(line.engine); }

EngineOptions locate_models(const CommandLine& line, MpiCluster* cluster) {
  // The other ranks wait for rank 0, so that they have nothing left to fetch if they share its cache.
  const bool leads = cluster == nullptr || cluster->rank() == 0;
  HubOptions hub = line.hub;
  if (!leads) {
    hub.revision = cluster::text_of(cluster->receive(0));
    hub.draft_revision = cluster::text_of(cluster->receive(0));
  }
  const Sources sources(line.engine, hub);
  EngineOptions engine = sources.put_into(line.engine);
  for (const Source* source : {&sources.model, &sources.draft}) {
    if (!source->snapshot || engine.dummy_weights || engine.rehearse) continue;
    read_deployment(engine);  // what moat cannot run is refused before hours of fetching
    source->snapshot->fetch_weights();
  }
  for (int32_t rank = 1; leads && cluster != nullptr && rank < cluster->size(); ++rank) {
    cluster->send(rank, cluster::text_message(sources.model.commit()));
    cluster->send(rank, cluster::text_message(sources.draft.commit()));
  }
  return engine;
}

}  // namespace moat
