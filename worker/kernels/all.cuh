#pragma once

#include "worker/kernels/norm.cuh"
#include "worker/kernels/pointwise.cuh"
#include "worker/kernels/pool.cuh"
#include "worker/kernels/product.cuh"
#include "worker/kernels/sum.cuh"
