"""Which architectures CHUNKWISE_GPUS stands for, with a toolkit that ends at sm_90."""

import unittest

from machine import CMAKE, MOCKS, ROOT, OnScratchMachine

ANY_CARD = "80;90;ptx"


class Gpus(OnScratchMachine):
    def choose(self, gpus="native", shown="chunkwise_gpus", **keywords):
        script = self.write(
            "choose.cmake",
            "cmake_minimum_required(VERSION 3.22)\n"
            f"include({ROOT}/cmake/Gpus.cmake)\n"
            f'message("${{{shown}}}")\n',
        )
        options = f"-DCMAKE_CUDA_COMPILER={MOCKS}/nvcc", f"-DCHUNKWISE_GPUS={gpus}"
        return self.execute(CMAKE, *options, "-P", script, **keywords)

    def test_native_is_each_kind_of_card_from_sm_80_on(self):
        self.assertEqual(self.choose(MOCK_CARDS="9.0"), "90")
        self.assertEqual(self.choose(MOCK_CARDS="8.6\r\n7.5\r\n9.0\r\n8.6\r"), "86;90")
        self.assertEqual(self.choose(MOCK_CARDS="7.5"), ANY_CARD)

    def test_an_error_is_no_architecture(self):
        for error in (
            "Failed to initialize NVML: Driver/library version mismatch\n"
            "NVML library version: 580.95",
            "Unable to determine the device handle for GPU0000:89:00.0: Unknown Error",
            "[N/A]",
        ):
            with self.subTest(error):
                self.assertEqual(self.choose(MOCK_CARDS=error, MOCK_SMI_STATUS="18"), ANY_CARD)
                self.assertEqual(self.choose(MOCK_CARDS=f"{error}\n8.9"), "89")

    def test_a_card_that_is_newer_than_the_toolkit_gets_ptx(self):
        self.assertEqual(self.choose(MOCK_CARDS="12.0\n9.0\n10.0"), "ptx;90")
        flags = self.choose(MOCK_CARDS="12.0", shown="chunkwise_portable_flags")
        self.assertIn("-gencode=arch=compute_80,code=compute_80", flags)
        self.assertNotIn("sm_120", flags)

    def test_a_list_overrules_the_cards(self):
        self.assertEqual(self.choose("80;90a;ptx", MOCK_CARDS="8.6"), ANY_CARD)

    def test_a_bad_list_is_explained(self):
        self.assertIn("does not know sm_120: give ptx", self.choose("90;120", fails=True))
        self.assertIn('holds "75": expected ptx', self.choose("75", fails=True))


if __name__ == "__main__":
    unittest.main()
