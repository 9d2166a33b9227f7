#pragma once

#include "ops/ops.h"

// Every primitive in its plainest form, on host memory. Sums are taken in double precision, and values are rounded only
// where they are stored.
namespace moat::reference {

void linear(const LinearArgs& args);
void gather_rows(const GatherRowsArgs& args);
void rms_norm(const RmsNormArgs& args);
void glu(const GluArgs& args);
void residual(const ResidualArgs& args);

void route(const RouteArgs& args);
void pack_experts(const PackExpertsArgs& args);
void experts(const ExpertsArgs& args);
void mix_rows(const MixRowsArgs& args);

void kda_step(const KdaArgs& args);
void kda_prefill(const KdaArgs& args);

void mla_store(const MlaStoreArgs& args);
void mla_absorb(const MlaAbsorbArgs& args);
void mla_attend(const MlaAttendArgs& args);
void mla_output(const MlaOutputArgs& args);
void mla_gather(const MlaGatherArgs& args);
void mla_attend_slice(const MlaAttendSliceArgs& args);

void gqa_store(const GqaStoreArgs& args);
void gqa_attend(const GqaAttendArgs& args);

void adjust_logits(const AdjustLogitsArgs& args);
void mask_logits(const MaskLogitsArgs& args);
void find_cutoffs(const FindCutoffsArgs& args);
void draw(const DrawArgs& args);
void score(const ScoreArgs& args);

void stripe_batch(const StripeBatchArgs& args);
void weigh_stripe(const WeighStripeArgs& args);

void assign_pages(const AssignPagesArgs& args);
void begin_step(const BeginStepArgs& args);
void place_proposals(const PlaceProposalsArgs& args);
void finish_step(const FinishStepArgs& args);

void fill_random(const FillRandomArgs& args);
void fill_random_between(const FillRandomArgs& args, int64_t first, int64_t end);
void fake_collective(const FakeCollectiveArgs& args);

}  // namespace moat::reference
