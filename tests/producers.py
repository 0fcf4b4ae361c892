"""Other libraries' arrays, imitated: each shows an array through one protocol and nothing else."""

from phikit.arrays import dlpack


class WithInterface:
    """Has `__cuda_array_interface__`, as an attribute of the instance, with `changes` made."""

    def __init__(self, array, **changes):
        self.array = array
        self.__cuda_array_interface__ = {**array.__cuda_array_interface__, **changes}


class WithDLPack:
    """Has DLPack. `edit` gets the tensor and the header of each capsule before it leaves."""

    def __init__(self, array, edit=None):
        self.array, self.edit, self.requests = array, edit, []

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()

    def __dlpack__(self, **request):
        self.requests.append(request)
        capsule = self.array.__dlpack__(**request)
        if self.edit:
            self.edit(*dlpack.structures_in(capsule))
        return capsule


class WithOldDLPack(WithDLPack):
    """From before DLPack had versions."""

    def __dlpack__(self, stream=None):
        return super().__dlpack__(stream=stream)
