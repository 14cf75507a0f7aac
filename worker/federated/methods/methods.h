#pragma once

#include <memory>

#include "worker/federated/method.h"

// The parts of methods, in the order in which they act. docs/methods.md has their formulas.
namespace fedflock {

// FedBuff's clients start from older global models.
std::unique_ptr<Method> MakeStaleStarts(const MethodContext& context);
std::unique_ptr<Method> MakePrivateLayers(const MethodContext& context);
std::unique_ptr<Method> MakeFedProx(const MethodContext& context);
std::unique_ptr<Method> MakeDitto(const MethodContext& context);
std::unique_ptr<Method> MakeScaffold(const MethodContext& context);
std::unique_ptr<Method> MakeUserClient(const MethodContext& context);
std::unique_ptr<Method> MakeAttack(const MethodContext& context);
std::unique_ptr<Method> MakeZeroing(const MethodContext& context);
std::unique_ptr<Method> MakeClipping(const MethodContext& context);
std::unique_ptr<Method> MakeNoise(const MethodContext& context);
std::unique_ptr<Method> MakeQuantization(const MethodContext& context);
std::unique_ptr<Method> MakeTopK(const MethodContext& context);
std::unique_ptr<Method> MakeStalenessDiscount(const MethodContext& context);
std::unique_ptr<Method> MakeFedNova(const MethodContext& context);
// Each of the next four takes the updates in place of the sum.
std::unique_ptr<Method> MakeTrimmedMean(const MethodContext& context);
std::unique_ptr<Method> MakeKrum(const MethodContext& context);
std::unique_ptr<Method> MakeGeometricMedian(const MethodContext& context);
std::unique_ptr<Method> MakeUserAggregate(const MethodContext& context);
std::unique_ptr<Method> MakeUserServer(const MethodContext& context);
// A driven run takes its weights from each command, and reports updates.
std::unique_ptr<Method> MakeReplies(const MethodContext& context);

}  // namespace fedflock
